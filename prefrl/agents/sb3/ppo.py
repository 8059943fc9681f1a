"""Stock PPO's play and update for a small policy, without the overhead that costs more than its arithmetic."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, MultiInputActorCriticPolicy
from stable_baselines3.common.utils import obs_as_tensor
from torch import Tensor

from prefrl.agents.sb3 import internals
from prefrl.agents.sb3.policies import SCALED
from prefrl.core import from_columns, to_columns
from prefrl.sequences import join


def is_plain(model: BaseAlgorithm) -> bool:
    """Returns whether it is PPO with nothing but dense layers to learn, and no option that the code below lacks."""
    return (
        type(model) is PPO
        and type(model.policy) in (*SCALED.values(), ActorCriticPolicy, MultiInputActorCriticPolicy)
        and isinstance(model.action_space, spaces.Box | spaces.Discrete)
        and not (model.use_sde or model.target_kl or model.clip_range_vf or model.rollout_buffer_kwargs)
        and type(model.rollout_buffer).__module__.startswith("stable_baselines3.")
        and model.policy.share_features_extractor
        and not any(True for _ in model.policy.features_extractor.parameters())
    )


@torch.inference_mode()
def play(model: Any, env: Any) -> None:
    """Fills the buffer as `collect_rollouts` does. A step runs only the actor, and all else is one pass at the end."""
    policy, buffer, space, shape = model.policy, model.rollout_buffer, model.action_space, (model.n_steps, model.n_envs)
    policy.set_training_mode(False)
    # Play draws from torch's stream and updates from NumPy's, so it does not matter in which process each runs.
    if is_box := isinstance(space, spaces.Box):
        noise = torch.randn(*shape, spaces.flatdim(space)).numpy() * policy.log_std.exp().numpy(force=True)
    else:
        noise = -torch.empty(*shape, int(space.n)).exponential_().log().numpy()
    buffer.reset()
    seen, starts = internals.last_observations(model), internals.episode_starts(model)
    stored, cut_off = to_columns(buffer.observations), {}
    for step in range(model.n_steps):
        for key, column in to_columns(seen).items():
            stored[key][step] = column.reshape(stored[key].shape[1:])
        features = policy.extract_features(obs_as_tensor(seen, model.device))
        chosen = policy.action_net(policy.mlp_extractor.policy_net(features)).numpy(force=True) + noise[step]
        buffer.actions[step], buffer.episode_starts[step] = chosen if is_box else chosen.argmax(1)[:, None], starts
        actions = buffer.actions[step].reshape(model.n_envs, *space.shape)
        seen, _, starts, infos = env.step(actions.clip(space.low, space.high) if is_box else actions)
        for index in np.flatnonzero(starts):
            if infos[index]["TimeLimit.truncated"]:
                cut_off[step, index] = {k: x[None] for k, x in to_columns(infos[index]["terminal_observation"]).items()}
    internals.continue_from(model, seen, starts)
    model.num_timesteps += math.prod(shape)

    log_probs, _, values = _judge(policy, _features(model), _tensor(model, buffer.actions))
    buffer.log_probs[:], buffer.values[:] = torch.stack([log_probs, values]).numpy(force=True).reshape(2, *shape)
    lasts = from_columns(join([to_columns(seen), *cut_off.values()]))
    later = policy.predict_values(obs_as_tensor(lasts, model.device)).cpu()[:, 0]
    for place, value in zip(cut_off, later[model.n_envs :].tolist(), strict=True):
        buffer.rewards[place] = model.gamma * value
    buffer.pos, buffer.full = buffer.buffer_size, True
    buffer.compute_returns_and_advantage(later[: model.n_envs], starts)


def update(model: Any) -> None:
    """Does what `PPO.train` does. The rollout crosses to the device once, and nothing comes back."""
    policy, buffer, clip = model.policy, model.rollout_buffer, model.clip_range(internals.progress_left(model))
    policy.set_training_mode(True)
    internals.begin_updates(model, [policy.optimizer], model.n_epochs)
    figures = np.stack([buffer.log_probs, buffer.advantages, buffer.returns], axis=-1)
    columns, weights = (
        (_features(model), _tensor(model, buffer.actions), _tensor(model, figures)),
        [*policy.parameters()],
    )
    orders = np.stack([np.random.permutation(len(columns[0])) for _ in range(model.n_epochs)])
    for order in torch.as_tensor(orders, device=model.device):
        for features, actions, own in zip(*(x[order].split(model.batch_size) for x in columns), strict=True):
            played, advantages, returns = own.T
            if model.normalize_advantage and len(advantages) > 1:
                deviation, mean = torch.std_mean(advantages)
                advantages = (advantages - mean) / (deviation + 1e-8)
            log_probs, entropy, values = _judge(policy, features, actions, with_entropy=bool(model.ent_coef))
            ratios = (log_probs - played).exp()
            gain = torch.minimum(advantages * ratios, advantages * ratios.clamp(1 - clip, 1 + clip)).mean()
            loss = model.vf_coef * torch.nn.functional.mse_loss(values, returns) - gain
            for weight in weights:
                weight.grad = None
            (loss if entropy is None else loss - model.ent_coef * entropy).backward()
            torch.nn.utils.clip_grad_norm_(weights, model.max_grad_norm, foreach=True)
            policy.optimizer.step()


def _judge(
    policy: Any, features: Tensor, actions: Tensor, with_entropy: bool = False
) -> tuple[Tensor, Tensor | None, Tensor]:
    """Returns the actions' (steps,) log-probabilities, the policy's mean entropy, and the (steps,) values."""
    for_actions, for_values = policy.mlp_extractor(features)
    outputs, values = policy.action_net(for_actions), policy.value_net(for_values).flatten()
    if isinstance(policy.action_space, spaces.Discrete):
        log_p = outputs.log_softmax(1)
        entropy = -(log_p.exp() * log_p).sum(1).mean() if with_entropy else None
        return log_p.gather(1, actions.long()).flatten(), entropy, values
    width = policy.log_std.sum() + 0.5 * math.log(2 * math.pi) * outputs.shape[1]
    log_probs = -0.5 * ((actions - outputs) / policy.log_std.exp()).square().sum(1) - width
    return log_probs, width + 0.5 * outputs.shape[1] if with_entropy else None, values


def _features(model: Any) -> Tensor:
    stored = to_columns(model.rollout_buffer.observations)
    return model.policy.extract_features(from_columns({key: _tensor(model, x) for key, x in stored.items()}))


def _tensor(model: Any, column: np.ndarray) -> Tensor:
    """Turns (steps, envs, ...) into (steps * envs, ...) floats on the device."""
    return torch.as_tensor(column.reshape(-1, *column.shape[2:]), dtype=torch.float32, device=model.device)
