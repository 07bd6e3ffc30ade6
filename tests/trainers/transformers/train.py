"""Hugging Face's Trainer on a tiny GPT-2 with random weights, which needs no hub."""

import sys
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint


class Slowly(TrainerCallback):
    def on_step_end(self, *_, **__):
        time.sleep(0.03)


torch.manual_seed(0)
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(8, (128, 8))]
model = GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1, eos_token_id=0)
arguments = TrainingArguments(
    sys.argv[1],
    max_steps=280,
    logging_steps=7,
    save_steps=35,
    eval_strategy="steps",
    eval_steps=70,
    learning_rate=0.01,
    use_cpu=True,
)
trainer = Trainer(
    GPT2LMHeadModel(model), arguments, train_dataset=rows, eval_dataset=rows, callbacks=[Slowly]
)
trainer.train(get_last_checkpoint(sys.argv[1]))
