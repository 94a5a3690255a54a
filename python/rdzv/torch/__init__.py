# SPDX-License-Identifier: MIT
"""init_process_group(init_method="rdzv://"), and torchrun --rdzv-backend rdzv.

PyTorch finds both by itself. Import this only where TORCH_DEVICE_BACKEND_AUTOLOAD=0 forbids that.
"""

import rdzv_entry_points

rdzv_entry_points.register()
