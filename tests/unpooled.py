"""A pytest plugin for compute-sanitizer, which cannot see an overrun inside a pooled block."""

import cupy

cupy.cuda.set_allocator(None)
