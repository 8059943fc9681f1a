# The task decides between sac, qlambda and ppo, whose file then takes the place of this one. No key changes that choice.
# In an agent's file, a value that is `auto` follows the rules of prefrl/agents/defaults.py.
_target_: auto
