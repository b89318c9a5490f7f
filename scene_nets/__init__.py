"""The multi-scale RegNetY, which learns from tile tags."""
