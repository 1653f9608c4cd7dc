"""This package compiles kernels once, keeps them on disk, and loads them without their compiler."""
