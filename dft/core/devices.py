"""Whether torch can use the GPUs that the driver shows."""

import warnings
from functools import cache

from dft.core.errors import InputError


@cache
def check_gpu() -> None:
    """Raise `InputError` if a GPU is visible but torch cannot run on it. Creates no CUDA context."""
    import torch

    if not torch.cuda.device_count():  # from the driver's management library, whatever its version
        return
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.init()
            capabilities = [torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())]
    except RuntimeError as error:
        raise _create_error(str(error).strip().split(". ")[0]) from None
    built = [int(name[3:].rstrip("af")) for name in torch.cuda.get_arch_list() if name.startswith("sm_")]
    major, minor = min(capabilities)
    if built and 10 * major + minor < min(built):
        raise _create_error(f"its compute capability is {major}.{minor}, and torch needs {min(built) / 10}")


def _create_error(cause: str) -> InputError:
    import torch

    return InputError(
        f"a GPU is visible, but torch {torch.__version__} cannot use it: {cause}. Install a torch build for "
        'this GPU and its driver, or set CUDA_VISIBLE_DEVICES="" to run on the CPU'
    )
