"""A classifier's ``predict.py``."""

from typing import Any

import numpy as np

from reot_mm.tasks.shipped import OnnxModel


class OnnxClassifier(OnnxModel):
    def predict(self, image: Any) -> list[dict[str, Any]]:
        """Every class with its ``name`` and ``score``, best first.

        From a model that can tell, each also has ``unknown``: whether the image is like no class.
        """
        images = self.preprocess(self.read(image))
        (scores,), *familiarity = self.sessions["model"].run(None, {"images": images})
        flag = {"unknown": bool(familiarity[0][0] < 0)} if familiarity else {}
        order = np.argsort(-scores, kind="stable")
        return [{"name": self.classes[x], "score": float(scores[x])} | flag for x in order]
