# SPDX-License-Identifier: MIT
"""A Trainer's script that knows nothing of rdzv. It checks its model against training alone."""

import copy

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

STEPS, RATE, BATCH = 2, 0.5, 2

arguments = TrainingArguments(
    max_steps=STEPS,
    per_device_train_batch_size=BATCH,
    optim="sgd",
    learning_rate=RATE,
    lr_scheduler_type="constant",
    max_grad_norm=0,
    save_strategy="no",
    disable_tqdm=True,
)

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=16, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1
)
alone = LlamaForCausalLM(config)
model = copy.deepcopy(alone)

# Each step takes all the rows between the ranks, so shuffling changes nothing.
rows = torch.randint(16, (BATCH * arguments.world_size, 8))
Trainer(model, arguments, train_dataset=[{"input_ids": row, "labels": row} for row in rows]).train()

optimizer = torch.optim.SGD(alone.parameters(), lr=RATE)
for _ in range(STEPS):
    optimizer.zero_grad()
    alone(rows, labels=rows).loss.backward()
    optimizer.step()
torch.testing.assert_close(model.state_dict(), alone.state_dict(), atol=1e-4, rtol=0)

rank, local_rank = arguments.process_index, arguments.local_process_index
print(f"rank {rank} of {arguments.world_size} trained as local rank {local_rank}\n", end="")
torch.distributed.destroy_process_group()
