"""The source of a run's envs: from whatever the user calls an env, to envs that can be stepped."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TypeVar

import gymnasium as gym
from gymnasium.vector import VectorEnv

from surefoot.core.errors import InputError
from surefoot.envs.arguments import check_given
from surefoot.envs.calls import CallMeter, current_meter
from surefoot.envs.compatibility.exits import close_env, refusing_exit
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.compatibility.time_limits import with_time_limit
from surefoot.envs.kinds import has_env_methods, is_jax_env
from surefoot.envs.making.adapting import AnyEnv, SpacesOnly, as_env
from surefoot.envs.making.atari import is_preprocessed, make_native_atari
from surefoot.envs.making.lookup import Origin, find_origin, importing_beside, make_by_id
from surefoot.envs.making.names import resolve_env_name
from surefoot.envs.multi_agent.game import game_in
from surefoot.envs.settings import EnvSettings
from surefoot.envs.wrappers.chain import as_built_in, wrapper_chain
from surefoot.envs.wrappers.randomizing import Draw, Randomized, as_declared

if TYPE_CHECKING:
    from surefoot.envs.compiled.protocol import JaxEnv

E = TypeVar("E")


class EnvSource:
    """Makes the envs that `settings` describe: from their id, or from the object `given`.

    Only an env that has been made shows its kind, and some can exist only once. So the one that
    `peek` looks at is kept, and is the next to be handed out.
    """

    def __init__(self, settings: EnvSettings, given: Any = None) -> None:
        self.settings, self.given = settings, given
        check_given(settings.kwargs, "The env's", "env_kwargs=")
        with refusing_exit():
            self._wrap = wrapper_chain(settings.wrappers)
            self.origin = find_origin(settings) if given is None else _as_origin(given, settings)
        self.own_spaces: tuple[gym.Space, gym.Space] | None = None
        """The two spaces beneath any wrappers, once an env has been made with some."""
        self.rule: Rule | None = None
        """The rule that a policy improves, which a pool runs beside each of these envs."""
        self._next: AnyEnv | None = None
        self._undo = ExitStack()
        self._meter: CallMeter | None = None  # The meter of the process that sent this source here.

    @property
    def is_single_object(self) -> bool:
        """Whether the user gave a live env, which cannot be copied and is theirs to close."""
        return isinstance(self.origin, gym.Env | VectorEnv)

    @property
    def factory(self) -> Any:
        """What was given in place of an id, if more envs can be made from it."""
        return self.given if callable(self.given) or is_jax_env(self.given) else None

    def make(self) -> gym.Env:
        """One env, with its time limit and wrappers."""
        env = self.peek()
        self._next = None
        if isinstance(env, VectorEnv):
            raise InputError("One env is needed here, not a vector env. Give an id or a factory.")
        if isinstance(env, gym.Env):
            return self._wrapped(self._randomized(self.limited(env)))
        from surefoot.envs.compiled.adapters import AsGymnasium

        return self._wrapped(self._counted(AsGymnasium(env, self.settings.max_episode_steps)))

    def peek(self) -> AnyEnv:
        """The env that will be handed out next: made and adapted, but not yet wrapped."""
        if self._next is None:
            lows = {key: low for key, (low, _) in (self.settings.randomize or {}).items()}
            env, limit = self._made(lows), self.settings.max_episode_steps
            if limit and hasattr(type(env), "with_room_for"):  # gymnax has a limit of its own.
                env = env.with_room_for(limit)
            self._next = self._counted(env)
        if self.settings.randomize:
            self._check_can_be_remade(self._next)
        return self._next

    def _check_can_be_remade(self, env: AnyEnv) -> None:
        if isinstance(env, VectorEnv):
            reason = "a vector env resets its envs itself. Give a factory of single envs"
        elif not isinstance(env, gym.Env):
            reason = "a JAX env would be compiled each time. Draw the values in its reset"
        elif self.is_single_object:
            reason = "this one is already made. Give its class or a factory"
        elif game_in(env):
            reason = "that is only for envs of one agent. Draw the values in its reset"
        else:
            return
        raise InputError(f"env.randomize makes an env for each episode, but {reason}.")

    def _randomized(self, env: gym.Env) -> gym.Env:
        if not (ranges := self.settings.randomize):
            return env
        makers = self.origin, type(env.unwrapped)
        return Randomized(env, self._remade, as_declared(ranges, makers, self.settings.kwargs))

    def _remade(self, drawn: Draw) -> gym.Env:
        env, limit = self._counted(self._made(drawn)), self.settings.max_episode_steps
        return env if limit is None else with_time_limit(env, limit, ExitStack())

    def _counted(self, env: E) -> E:
        if (meter := self._meter or current_meter()) and isinstance(env, gym.Env | VectorEnv):
            meter.count(env)
        return env

    def _made(self, drawn: Draw) -> Any:
        origin = self.origin
        settings = self.settings.with_kwargs(drawn) if drawn else self.settings
        if self.is_single_object or is_jax_env(origin):
            return origin
        try:
            with refusing_exit(), importing_beside(settings.id if self.given is None else None):
                if callable(origin):
                    return as_env(origin(**settings.kwargs))
                return as_env(make_by_id(str(origin), settings))
        except TypeError as error:
            if not any(sign in str(error) for sign in ("keyword argument", "required", "takes no")):
                raise
            given = f"env.kwargs = {self.settings.to_data()['kwargs']!s:.300}"
            if drawn:
                given += f" and {drawn!s:.300} from env.randomize"
            raise InputError(f"Cannot make the env with {given}: {error!s:.600}") from None

    def limited(self, env: gym.Env) -> gym.Env:
        """`env` with the time limit of the settings, if they give one."""
        limit = self.settings.max_episode_steps
        return env if limit is None else with_time_limit(env, limit, self._undo)

    def _wrapped(self, env: gym.Env) -> gym.Env:
        if game := game_in(env):
            game.wrap = self._wrap if self.settings.wrappers else None
        if game or not self.settings.wrappers:
            return env
        self.own_spaces = env.observation_space, env.action_space
        env = self._wrap(env)
        vars(env)["surefoot_wrappers"] = self.settings.wrappers  # So none is applied twice.
        return env

    def vector(self, n_envs: int, caller_cuts: bool = False) -> VectorEnv | None:
        """The vector env that was given or asked for; None if envs are made one by one.

        With `caller_cuts`, `max_episode_steps` is left to the caller.
        """
        settings = self.settings
        if isinstance(self.origin, str):
            name = resolve_env_name(self.origin)
            if (
                settings.atari.native
                and name.kind == "atari"
                and is_preprocessed(name.id, settings)
            ):
                self._check_fit_for_vector(caller_cuts)
                if settings.randomize:
                    raise InputError("env.randomize cannot go with env.atari.native.")
                games = make_native_atari(name.id, settings.atari, settings.kwargs, n_envs)
                return self._counted(games)
        elif isinstance(env := self.peek(), VectorEnv):
            self._check_fit_for_vector(caller_cuts)
            self._next = None
            return env
        return None

    def _check_fit_for_vector(self, caller_cuts: bool) -> None:
        if self.settings.wrappers or (self.settings.max_episode_steps and not caller_cuts):
            raise InputError(
                "env.wrappers and env.max_episode_steps cannot reach inside a vector env. "
                "Apply them to its envs yourself, or give an id or a factory of single envs."
            )

    def compiled(self) -> "JaxEnv | None":
        """The pure-JAX form of the env, without wrappers, if it has one for these arguments."""
        if current_meter():  # A compiled loop makes no calls to count.
            return None
        if not isinstance(self.origin, str):
            env = self.peek()
            return None if isinstance(env, gym.Env | VectorEnv) else env
        is_changed = self.settings.kwargs or self.settings.randomize
        if is_changed or not resolve_env_name(self.origin).is_stock:
            return None
        from surefoot.envs.compiled.twins import twin_of

        return twin_of(self.origin)

    def with_compiled_wrappers(self, env: "JaxEnv") -> "JaxEnv":
        """What `compiled` gave, with the wrappers. None of them may need the host."""
        from surefoot.envs.compiled.wrappers import wrapped

        # The host's wrappers say whether they fit the spaces.
        self._wrapped(SpacesOnly(env.observation_space, env.action_space))
        wrappers = [as_built_in(entry) for entry in self.settings.wrappers]
        return wrapped(env, wrappers, self.settings.max_episode_steps, {})

    @property
    def has_twin(self) -> bool:
        """Whether `compiled` gives a stand-in for the real env, not the env itself."""
        return isinstance(self.origin, str) and self.compiled() is not None

    def close(self) -> None:
        """Close an env that was only peeked at, and give envs their own time limits back."""
        unused, self._next = self._next, None
        self._undo.close()
        if isinstance(unused, gym.Env | VectorEnv) and unused is not self.origin:
            close_env(unused)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_next": None, "_undo": ExitStack(), "_meter": current_meter()}


def _as_origin(given: Any, settings: EnvSettings) -> Origin:
    if isinstance(given, type) or (callable(given) and not has_env_methods(given)):
        return given
    if settings.kwargs:
        raise InputError("env.kwargs cannot reach an env that is already made. Give its factory.")
    return as_env(given)
