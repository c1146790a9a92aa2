"""`gnas-fast doctor`."""

import platform

import typer


def doctor() -> None:
    """Show the back ends, and check each against the reference on this machine."""
    import torch

    from gnas_fast import diagnosis, native, ops

    print(f"Python {platform.python_version()}, torch {torch.__version__}, {platform.machine()}")
    print(f"threads: {torch.get_num_threads()}")
    print(f"instruction sets, best first: {', '.join(native.instruction_sets()) or 'none'}")
    if torch.cuda.is_available():
        print(f"GPU: {torch.cuda.get_device_name()}")
    for name, reason in ops.available_backends().items():
        print(f"back end {name}: {'available' if reason is None else f'unavailable, as {reason}'}")

    print(
        f"Largest relative error against the float64 reference (limit {diagnosis.TOLERANCE:.0e}):"
    )
    passed = True
    for check in diagnosis.check_backends():
        passed &= check.passed
        verdict = "ok" if check.passed else f"MISMATCH in {check.worst}"
        print(f"  {check.setup:<20} {check.operator:<10} {check.error:.1e}  {verdict}")
    if not passed:
        raise typer.Exit(1)
