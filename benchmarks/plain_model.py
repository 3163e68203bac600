"""The unmodified transformers backbone, as the fp32 reference of the benchmarks."""

import numpy as np
import torch
from PIL import Image

from albumevents.privacy import disable_telemetry

disable_telemetry()
import transformers  # noqa: E402

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class ReferenceModel(torch.nn.Module):
    def __init__(self, model_directory):
        super().__init__()
        self.vision = transformers.AutoModel.from_pretrained(model_directory).vision_model
        self.processor = transformers.AutoImageProcessor.from_pretrained(model_directory)
        self.eval()

    def forward(self, pixels):
        return self.vision(pixel_values=pixels).pooler_output

    def preprocess_images(self, paths):
        images = (Image.open(path).convert("RGB") for path in paths)
        return torch.cat(
            [self.processor(image, return_tensors="pt").pixel_values for image in images]
        )

    @torch.inference_mode()
    def embed_images(self, paths):
        return self(self.preprocess_images(paths)).numpy()

    def export_onnx(self, path):
        torch.onnx.export(
            self,
            (torch.zeros(2, 3, 224, 224),),
            path,
            input_names=["pixels"],
            dynamic_shapes=[{0: torch.export.Dim("batch")}],
            verbose=False,
        )


def compute_cosines(vectors, reference):
    """Return the cosine similarity of each row of `vectors` to the same row of `reference`."""
    norms = np.linalg.norm(vectors, axis=1) * np.linalg.norm(reference, axis=1)
    return (vectors * reference).sum(axis=1) / norms
