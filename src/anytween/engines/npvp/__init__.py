"""NPVP: continuous conditional video synthesis by neural processes (Ye and Bilodeau, 2025)."""
