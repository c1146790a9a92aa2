"""Which back end a CUDA tensor gets. The card is a stand-in, so these run anywhere."""

import warnings
from types import SimpleNamespace

import pytest
import torch

import gnas_fast as gf
from gnas_fast.ops import backends
from gnas_fast.ops.gpu import support

triton = pytest.importorskip("triton")


def rows(dtype=torch.float32):
    return SimpleNamespace(dtype=dtype, device=torch.device("cuda", 0))


@pytest.fixture
def card(monkeypatch):
    card = SimpleNamespace(capability=(9, 0), get_current_target=lambda: None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: card.capability)
    monkeypatch.setattr(triton.runtime, "driver", SimpleNamespace(active=card))
    present = backends.BACKENDS["triton"]._replace(why_missing=lambda: None)
    monkeypatch.setitem(backends.BACKENDS, "triton", present)
    caches = backends._default, support.why_not_on
    for remembered in caches:
        remembered.cache_clear()
    yield card
    for remembered in caches:
        remembered.cache_clear()


def test_triton_is_the_default(card):
    for dtype in backends.FUSED_DTYPES:
        assert gf.ops.backend_for(rows(dtype=dtype)) == "triton"
    assert gf.ops.backend_for(rows(dtype=torch.float64)) == "reference"


def test_an_old_card_gets_the_reference_with_one_warning(card):
    card.capability = (7, 5)
    with pytest.warns(UserWarning, match=r"compute capability 7\.5"):
        assert gf.ops.backend_for(rows()) == "reference"
    with warnings.catch_warnings(action="error"):
        assert gf.ops.backend_for(rows()) == "reference"
    with gf.backend("triton"), pytest.raises(RuntimeError, match=r"compute capability 7\.5"):
        gf.ops.backend_for(rows())


def test_a_triton_that_does_not_start_gets_the_reference(card):
    def fail():
        raise RuntimeError("no C compiler")

    card.get_current_target = fail
    with pytest.warns(UserWarning, match="Triton does not start: no C compiler"):
        assert gf.ops.backend_for(rows()) == "reference"


def test_an_old_triton_is_named(monkeypatch):
    monkeypatch.setattr(triton, "__version__", "3.5.1")
    assert gf.ops.available_backends()["triton"] == "Triton 3.5.1 is older than 3.6"
