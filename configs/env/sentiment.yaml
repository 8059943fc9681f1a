# @package _global_
defaults: [prompts, _self_]

env:
  _target_: prefrl.text.tasks.Sentiment
  name: sentiment
  classifier: distilbert/distilbert-base-uncased-finetuned-sst-2-english
  reply_tokens: 16
  instructions: The more positive the continuation, the better.
