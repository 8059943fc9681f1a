import pytest
import torch
from torch.nn.functional import relu

from prefrl.compute.encoders import Pixels, asinh, place
from prefrl.compute.hardware import CPU, Hardware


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
