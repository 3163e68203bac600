"""Models with random weights in the real file formats, small enough to load quickly."""


def save_tiny_model(directory, kind, seed=0):
    """Save a `siglip` or `clip` model with its tokenizer and processor to `directory`."""
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    symbols = ["<pad>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({symbol: i for i, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    fast_tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>"
    )
    fast_tokenizer.save_pretrained(directory)

    dimensions = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
    }
    encoder_configs = {
        "text_config": {
            **dimensions,
            "vocab_size": len(symbols),
            "bos_token_id": 0,
            "eos_token_id": 0,
        },
        "vision_config": {**dimensions, "image_size": 32, "patch_size": 8},
    }
    torch.manual_seed(seed)
    image_size = {"height": 32, "width": 32}
    if kind == "siglip":
        model = transformers.SiglipModel(transformers.SiglipConfig(**encoder_configs))
        processor = transformers.SiglipImageProcessor(size=image_size)
    else:
        model = transformers.CLIPModel(
            transformers.CLIPConfig(**encoder_configs, projection_dim=16)
        )
        processor = transformers.CLIPImageProcessor(
            size={"shortest_edge": 32}, crop_size=image_size
        )
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    return directory


def save_timm_model(directory):
    """Save a small timm model to `directory` in the layout of the model hub."""
    import timm
    import torch

    torch.manual_seed(0)
    directory.mkdir(parents=True, exist_ok=True)
    timm.models.save_for_hf(timm.create_model("test_convnext"), directory, safe_serialization=True)
    return directory


def save_places_checkpoint(path, architecture="alexnet", classes=365):
    """Save a randomly initialized network in the Places365 checkpoint format, and return it."""
    import torch
    import torchvision

    torch.manual_seed(0)
    network = torchvision.models.get_model(architecture, num_classes=classes).eval()
    if architecture == "alexnet":
        keys = {key: key.replace("features.", "features.module.") for key in network.state_dict()}
    else:
        keys = {key: f"module.{key}" for key in network.state_dict()}
    for name in ("norm1", "norm2", "conv1", "conv2") if "densenet" in architecture else ():
        keys = {
            key: old_key.replace(f".{name}.", f".{name[:4]}.{name[4]}.")
            for key, old_key in keys.items()
        }
    state = network.state_dict().items()  # BatchNorm had no count of batches yet.
    weights = {keys[key]: value for key, value in state if "num_batches_tracked" not in key}
    checkpoint = {"epoch": 58, "arch": architecture, "state_dict": weights, "best_prec1": 47.5}
    torch.save(checkpoint, path, _use_new_zipfile_serialization=False)
    return network
