import pytest
import torch
from torch.nn.functional import relu

from prefrl.compute.encoders import Pixels, asinh, place
from prefrl.compute.hardware import CPU, Hardware
from prefrl.compute.patches import Conv, SparseConvs


@pytest.mark.parametrize("channels", [1, 4, 6])
@pytest.mark.parametrize(("hardware", "tolerance"), [(CPU, 1e-5), (Hardware(CPU.device, bfloat16=True), 0.05)])
def test_the_fast_path_computes_what_plain_layers_do(channels, hardware, tolerance):
    torch.manual_seed(0)
    encoder = Pixels((channels, 12, 17), [[4, 4, 2], [4, 3, 1]], 8, gain=8.0, norm=False)
    images = torch.randint(256, (3, channels, 12, 17), dtype=torch.uint8)
    maps = relu(encoder.convs[1](relu(encoder.convs[0](images / 255 * 8))))
    expected = encoder.dense(maps.permute(0, 2, 3, 1).flatten(1))
    torch.testing.assert_close(place(encoder, hardware)(images), expected, atol=tolerance, rtol=0)
    assert encoder.convs[1].weight.is_contiguous(memory_format=torch.channels_last)


def test_the_fast_asinh_is_that_of_torch():
    sizes = torch.cat([torch.zeros(1), torch.logspace(-12, 17, 300)])
    values = torch.cat([sizes, -sizes])
    torch.testing.assert_close(asinh(values), values.asinh(), atol=2e-7, rtol=3e-7)
    assert asinh(torch.tensor([-3e38, 3e38])).isfinite().all()


@pytest.mark.parametrize("lit", [0, 0.002, 0.5])
@pytest.mark.parametrize("first", [[5, 6, 4], [3, 2, 3], [4, 20, 1]])
@pytest.mark.parametrize("others", [[], [[6, 2, 2]], [[2, 3, 2], [3, 2, 1]], [[3, 2, 1]], [[4, 1, 3]], [[4, 9, 4]]])
def test_skipping_black_patches_changes_no_output_and_no_gradient(lit, first, others):
    torch.manual_seed(0)
    encoder = Pixels((3, 14, 23), [first, *others], 8, gain=8.0, norm=False, motion=0.9, blur=1.0)
    images = (torch.randint(256, (9, 14, 23, 3)) * (torch.rand(9, 14, 23, 3) < lit)).byte().permute(0, 3, 1, 2)
    images[3:] *= lit > 0.1
    convs = [Conv(conv.weight, conv.bias, conv.stride[0]) for conv in encoder.convs]
    if others:
        assert (SparseConvs(*convs[:2])(images) is None) == (lit > 0.1)
    results = []
    for given in (images, images.float()):
        outputs = encoder(given)
        results.append((outputs, *torch.autograd.grad(outputs.square().sum(), list(encoder.parameters()))))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    with torch.no_grad():
        torch.testing.assert_close(encoder(images), results[1][0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("lit", [0.002, 0.5])
@torch.no_grad()
def test_held_weights_give_the_same_outputs_and_can_be_renewed(lit):
    torch.manual_seed(0)
    images = (torch.randint(256, (9, 3, 14, 23)) * (torch.rand(9, 3, 14, 23) < lit)).byte()
    held, *others = (Pixels((3, 14, 23), [[5, 6, 4], [6, 2, 2]], 8, 8.0, False, 0.9, 1.0) for _ in range(3))
    for other in others:
        held.load_state_dict(other.state_dict())
        held.hold_weights()
        assert all(held(batch).equal(other(batch)) for batch in images.split(3))


def test_motion_hides_what_stands_still_unless_there_is_one_frame():
    torch.manual_seed(0)
    picture = torch.randint(256, (1, 1, 8, 8), dtype=torch.uint8)
    for frames, hidden in ((4, True), (1, False)):
        encoder = Pixels((frames, 8, 8), [[4, 4, 2]], 8, gain=1.0, norm=False, motion=1.0)
        still = picture.repeat(1, frames, 1, 1)
        assert torch.allclose(encoder(still), encoder(0 * still), atol=1e-6) == hidden


def test_with_blur_neighbouring_pixels_look_alike():
    dots = 255 * torch.eye(36, dtype=torch.uint8).view(36, 1, 6, 6)
    gaps = []
    for blur in (0.0, 1.5):
        torch.manual_seed(0)
        features = Pixels((1, 6, 6), [[32, 6, 1]], 64, gain=8.0, norm=False, blur=blur)(dots)
        gaps.append((features[14] - features[15]).norm() / (features[14] - features[35]).norm())
    assert gaps[1] < 0.6 * gaps[0]
