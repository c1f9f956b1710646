"""Export the encoder of google/flan-t5-small, which overflows in FP16. Needs torch and transformers."""

import sys

import torch
import transformers


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = transformers.T5EncoderModel.from_pretrained("google/flan-t5-small").eval().encoder

    def forward(self, input_ids, attention_mask):
        return self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


if __name__ == "__main__":
    ids = torch.randint(0, 30000, (1, 12))
    # With padding in the example, the exporter keeps the mask.
    mask = (torch.arange(12) < 11).long()[None]
    names = ["input_ids", "attention_mask", "hidden"]
    axes = {name: {0: "batch", 1: "sequence"} for name in names}
    options = {"input_names": names[:2], "output_names": names[2:], "dynamic_axes": axes}
    torch.onnx.export(Encoder(), (ids, mask), sys.argv[1], opset_version=17, dynamo=False, **options)
