"""Write one pretrained model as ONNX. `real_models.py` runs it under a Python with torch, transformers and timm."""

import shutil
import sys

import torch
import transformers
from huggingface_hub import hf_hub_download

PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
PICTURES = {"pixels": (torch.zeros(2, 3, 224, 224), {0: "batch", 2: "height", 3: "width"})}


class Wrapped(torch.nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


def write(path, model, inputs, call=lambda model, *inputs: model(*inputs), dynamo=False):
    """`inputs` gives an example and the named axes of each."""
    examples, axes = zip(*inputs.values(), strict=True)
    if dynamo:
        options = {"dynamic_shapes": (axes,), "external_data": False}
    else:
        options = {"dynamic_axes": dict(zip(inputs, axes, strict=True)), "opset_version": 17}
    with torch.no_grad():
        module = Wrapped(model, call).eval()
        torch.onnx.export(module, examples, path, input_names=list(inputs), dynamo=dynamo, verbose=False, **options)


def tokens(length, name="length"):
    return torch.ones(2, length, dtype=torch.int64), {0: "batch", 1: name}


def resnet50(path):
    import timm

    write(path, timm.create_model("resnet50.a1_in1k", pretrained=True), PICTURES)


def mobilenetv3(path):
    """Its weights are random, with statistics that keep the values in range."""
    import timm

    torch.manual_seed(0)
    model = timm.create_model("mobilenetv3_large_100")
    torch.optim.swa_utils.update_bn([torch.randn(16, 3, 224, 224)], model)
    write(path, model, PICTURES, dynamo=True)


def dinov2(path):
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    inputs = {"pixels": (PICTURES["pixels"][0], {0: "batch"})}
    write(path, model, inputs, lambda model, pixels: model(pixels).last_hidden_state, dynamo=True)


def detr(path):
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    write(path, model, PICTURES, lambda model, pixels: model(pixels).to_tuple()[:2])


def bert_ner(path):
    model = transformers.AutoModelForTokenClassification.from_pretrained("dslim/bert-base-NER")
    inputs = {"tokens": tokens(9), "mask": tokens(9)}
    write(path, model, inputs, lambda model, ids, mask: model(ids, attention_mask=mask).logits, dynamo=True)


def distilgpt2(path):
    def step(model, ids, mask, positions, *past):
        cache = transformers.DynamicCache()
        for layer, pair in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(*pair, layer)
        result = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return result.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    inputs = {"tokens": tokens(3), "mask": tokens(8, "total"), "positions": tokens(3)}
    inputs |= {f"past{at}": (torch.zeros(2, 12, 5, 64), {0: "batch", 2: "past"}) for at in range(12)}
    write(path, transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), inputs, step)


def whisper_encoder(path):
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    inputs = {"features": (torch.zeros(1, 80, 3000), {0: "batch"})}
    write(path, model, inputs, lambda model, features: model(features).last_hidden_state)


def whisper_decoder(path):
    def decode(model, ids, states):
        return model.proj_out(model.model.decoder(ids, encoder_hidden_states=states, use_cache=False)[0])

    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    inputs = {"tokens": tokens(5), "states": (torch.zeros(2, 1500, 384), {0: "batch"})}
    write(path, model, inputs, decode, dynamo=True)


EXPORTED = (resnet50, mobilenetv3, dinov2, detr, bert_ner, distilgpt2, whisper_encoder, whisper_decoder)

if __name__ == "__main__":
    name, path = sys.argv[1:]
    if name in PUBLISHED:
        shutil.copyfile(hf_hub_download(*PUBLISHED[name]), path)
    else:
        {function.__name__: function for function in EXPORTED}[name](path)
