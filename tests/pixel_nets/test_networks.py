import inspect
import re

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from helpers import BANDS
from torch.utils.flop_counter import FlopCounterMode
from traces import export_once, export_uncached

from cloudtag.data.errors import OptionError
from cloudtag.engine.model_file import ModelCard
from cloudtag.engine.normalisation import Normalisation
from cloudtag.engine.weights import create_random_backbone
from cloudtag.pixel_nets.export import export_graph
from cloudtag.pixel_nets.losses import IGNORED
from cloudtag.pixel_nets.registry import NETS, SCENE_NET, import_network_class
from cloudtag.scene_nets.network import SceneNet

OFFERS = NETS | {"scene": SCENE_NET}
RGB = ("blue", "green", "red")
FOUR = ("clear", "thick", "thin", "shadow")


def build_network(name, bands=RGB, classes=("clear", "cloud"), backbone="", window=64):
    torch.manual_seed(0)
    backbone = NETS[name].resolve_backbone(backbone)
    card = ModelCard(name, backbone, bands, Normalisation(), classes, window=window)
    return import_network_class(name)(card, create_random_backbone(backbone) if backbone else None)


def count_trainable(weights):
    return sum(weight.numel() for weight in weights if weight.requires_grad)


def randomise_zero_weights(network):
    """A layer that starts at zero would hide the layers before it."""
    for weight in network.parameters():
        if weight.requires_grad and not weight.any():
            weight.data.normal_(0, 0.01)


def get_module_docstring(network):
    return inspect.getmodule(network).__doc__


@pytest.mark.parametrize(
    ("name", "size", "paper_parameters", "paper_multiply_adds"),
    [
        ("dds-deeplabv3plus", 512, 39.27, None),
        ("ecd-net", 384, None, 55.711),
        ("dual-path", 256, None, 12.04),
    ],
)
def test_the_counts_are_close_to_the_papers_and_as_documented(
    name, size, paper_parameters, paper_multiply_adds
):
    with torch.device("meta"):
        network = build_network(name).eval()
        with FlopCounterMode(display=False) as counter:
            network(torch.empty(1, 3, size, size))
    parameters, multiply_adds = (
        count_trainable(network.parameters()) / 1e6,
        counter.get_total_flops() / 2e9,
    )
    assert paper_parameters in (None, pytest.approx(parameters, rel=0.03))
    assert paper_multiply_adds in (None, pytest.approx(multiply_adds, rel=0.06))
    documented = f"Ours: {parameters:.2f} M parameters, and {multiply_adds:.2f} G multiply-adds"
    assert f"{documented} at {size} px" in get_module_docstring(network)


@pytest.mark.parametrize(
    ("backbone", "paper_parameters"),
    [
        ("small", 0.77),
        ("base", 0.92),
        ("large", 1.82),
        ("sam-base", 0.92),
        ("sam-large", 1.83),
        ("sam-huge", 2.63),
    ],
)
def test_the_adapters_counts_are_close_to_the_papers_and_as_documented(backbone, paper_parameters):
    with torch.device("meta"):
        network = build_network("cloud-adapter", backbone=backbone)
    trained = count_trainable(network.parameters()) - count_trainable(network.head.parameters())
    assert trained / 1e6 == pytest.approx(paper_parameters, abs=0.05)
    assert re.search(f" {backbone} +{trained / 1e6:.2f} M", get_module_docstring(network))
    assert count_trainable(network.backbone.parameters()) == 0


def test_dual_path_crops_keep_the_papers_fraction_of_the_area():
    zooms = import_network_class("dual-path").recipe.rescale
    assert [zoom**-2 for zoom in zooms] == pytest.approx([0.75, 0.15])


@pytest.mark.parametrize(
    ("name", "backbone"),
    [(name, backbone) for name in ("scene", "dual-path") for backbone in OFFERS[name].backbones],
)
def test_every_backbone_on_offer_has_weights_and_fits(name, backbone):
    for tagged in timm.list_pretrained(f"{backbone}.*"):
        assert OFFERS[name].resolve_backbone(tagged) == tagged
    assert timm.get_pretrained_cfg(backbone).hf_hub_id
    with torch.device("meta"):
        is_scene = name == "scene"
        network = (
            SceneNet(create_random_backbone(backbone), RGB, Normalisation())
            if is_scene
            else build_network(name, backbone=backbone)
        )
    assert sum(weight.nbytes for weight in network.parameters()) < 2**31


@pytest.mark.parametrize(
    ("name", "backbone", "choices"),
    [
        ("dual-path", "resnet34d", "resnet18, resnet34"),
        ("dual-path", "resnet34d.ra2_in1k", "resnet18, resnet34"),
        ("dual-path", "resnet34.nothing", "resnet34.a1_in1k"),
        ("cloud-adapter", "samvit_base_patch16_224", "samvit_base_patch16,"),
        ("scene", "regnety_003", "regnety_002, regnety_004"),
        ("scene", "regnety_040_sgn", "regnety_040,"),
        ("scene", "regnety_2560", "regnety_1280"),
        ("ecd-net", "resnet18", "no backbone"),
    ],
)
def test_any_other_backbone_is_refused_with_the_choices(name, backbone, choices):
    with pytest.raises(OptionError, match=f"--backbone {backbone}: .*{choices}"):
        OFFERS[name].resolve_backbone(backbone)


def test_sam_serves_as_the_adapters_backbone():
    network = build_network("cloud-adapter", backbone="sam").eval()
    with torch.no_grad():
        assert network(torch.rand(1, 3, 64, 64)).shape == (1, 2, 64, 64)


@pytest.mark.parametrize("name", NETS)
@pytest.mark.parametrize(
    ("bands", "classes"), [(RGB[:2], FOUR), ((*RGB, "nir", "swir1"), ("clear", "cloud"))]
)
def test_every_weight_gets_a_gradient_and_ignored_pixels_add_no_loss(name, bands, classes):
    is_mixed_precision = classes == FOUR
    size = 32 if is_mixed_precision else 64  # many CPUs emulate bfloat16 slowly
    network = build_network(name, bands, classes, window=size)
    if is_mixed_precision:
        drop_repeated_blocks(name, network)
    randomise_zero_weights(network)
    image = network.normalise(torch.rand(2, len(bands), size, size))
    labels = torch.randint(len(classes), (2, size // 8, size // 8))
    labels = labels.repeat_interleave(8, 1).repeat_interleave(8, 2)
    labels[:, :8] = IGNORED
    with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed_precision):
        loss = network.compute_loss(image, labels, 1.0)
    loss.backward()
    gradients = {key: x.grad for key, x in network.named_parameters() if x.requires_grad}
    assert [key for key, gradient in gradients.items() if not gradient.isfinite().all()] == []
    if not is_mixed_precision:  # at 32 px the coarsest attention has one key, and no gradient
        # A bias before a normalisation has a gradient of exactly 0.
        assert [key for key, x in gradients.items() if x.ndim > 1 and not x.any()] == []
    ignored_loss = network.compute_loss(image, torch.full_like(labels, IGNORED), 1.0).item()
    # With no mask to match, Mask2Former still learns that its queries are empty.
    assert np.isfinite(ignored_loss) if name == "cloud-adapter" else ignored_loss == 0


def drop_repeated_blocks(name, network):
    """Keep every kind of layer. Each repetition costs as much time as the first."""
    if name == "dds-deeplabv3plus":
        del network.encoder.blocks[3:11], network.encoder.exit[1]
        for block in network.encoder.blocks:
            del block.second
            block.second = lambda features, _progress: features
    elif name == "dual-path":
        for stage in network.trunk:
            del stage[1:]
    elif name == "ecd-net":
        del network.encoder[2][1][1:], network.encoder[3][1][:]
        del network.decoder[2][:], network.decoder[3][:], network.decoder[4][:]
    elif name == "cloud-adapter":
        del network.adapters[4:], network.head.pixel_decoder.encoder.layers[1:]
        del network.head.query_decoder.decoder.layers[3:]


@pytest.mark.parametrize("name", NETS)
def test_the_onnx_graph_equals_the_network(name, monkeypatch):
    network = build_network(name, BANDS, FOUR).eval()
    monkeypatch.setattr(torch.onnx, "export", export_once if name == "fast" else export_uncached)
    drop_repeated_blocks(name, network)
    randomise_zero_weights(network)
    graph = export_graph(network)
    assert b"site-packages" not in graph
    onnx.checker.check_model(graph)
    session = onnxruntime.InferenceSession(graph)
    metadata = session.get_modelmeta().custom_metadata_map
    assert (metadata["bands"], metadata["classes"]) == (",".join(BANDS), ",".join(FOUR))
    for size in [(64, 64)] if network.has_fixed_size else [(1, 1), (64, 64), (37, 150)]:
        image = torch.rand(1, 4, *size)
        with torch.no_grad():
            expected = network(image)
        assert expected.shape == (1, 4, *size)
        actual = session.run(["probability"], {"reflectance": image.numpy()})[0]
        np.testing.assert_allclose(actual, expected, atol=2e-4)


def test_deformable_layers_are_switched_on_in_the_papers_order():
    network = build_network("dds-deeplabv3plus")
    labels = torch.zeros(2, 32, 32, dtype=torch.long)
    layers = [
        network.encoder.blocks[10].last,
        network.encoder.exit[2],
        network.encoder.blocks[9].last,
    ]
    for epoch, expected in ((40, 0), (41, 1), (61, 2), (81, 3)):
        network.compute_loss(torch.randn(2, 3, 32, 32), labels, (epoch - 1) / 150).backward()
        trained = [layer.deformable.values.weight.grad is not None for layer in layers]
        assert trained == [True] * expected + [False] * (3 - expected)


def test_the_auxiliary_weight_falls_from_a_half_to_two_fifths():
    network = build_network("dual-path").eval()
    labels = torch.zeros(1, 32, 32, dtype=torch.long)
    for weight in network.auxiliary_head.parameters():
        weight.data.zero_()  # its loss is then log 2
    image = torch.randn(1, 3, 32, 32)
    main = torch.nn.functional.cross_entropy(network.compute_logits(image), labels)
    loss_weights = [
        (network.compute_loss(image, labels, at) - main).item() / np.log(2) for at in (0, 1)
    ]
    assert loss_weights == pytest.approx([0.5, 0.4], abs=1e-4)
