# Leave-one-out REINFORCE, for text tasks.
_target_: prefrl.text.agent.Rloo
forks: 4  # replies to each prompt: they supply the pairs, and each other's baseline
learning_rate: 1.0e-4
anneal: true  # lower it linearly to zero over the run
max_grad_norm: 1.0
layers: 3  # only the last blocks learn; null is every weight
lora:
  rank: null  # a number trains only a LoRA adapter, in place of those blocks
  alpha: null  # null is twice the rank
  targets: null  # names of layers, such as [q_proj, v_proj]; null is every linear layer of the blocks
gradient_checkpointing: false  # compute each block again in the backward pass, to save memory
kl_penalty: 0.1  # per nat by which a conversation has left the starting model
kl_target: 5.0  # nats per conversation, above which the penalty grows with the excess; null keeps it fixed
top_p: 1.0  # this and the next change the sampling but not the gradient, which they bias
repetition_penalty: 0.0  # subtracted from the logits of the tokens that have occurred
