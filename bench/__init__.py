"""Races moefuse, through its public API, against cuBLAS and PyTorch. Run `python -m bench -h`."""
