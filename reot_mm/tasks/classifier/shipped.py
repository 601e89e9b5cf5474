"""A classifier's ``predict.py``."""

from typing import Any

import numpy as np

from reot_mm.tasks.shipped import OnnxModel


class OnnxClassifier(OnnxModel):
    def predict(self, image: Any) -> list[dict[str, Any]]:
        """Every class with its ``name`` and ``score``, best first."""
        images = self.preprocess(self.read(image))
        scores = self.sessions["model"].run(None, {"images": images})[0][0]
        order = np.argsort(-scores, kind="stable")
        return [{"name": self.classes[label], "score": float(scores[label])} for label in order]
