"""What the nodes share: settings, a lifecycle that starts by itself, and diagnostics."""

import re
import socket
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import psutil
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.timer import Timer

from objectsplat_ros.errors import UserError
from objectsplat_ros.ros import parameters
from objectsplat_ros.settings.tree import Settings


@dataclass
class Health:
    summary: str  # shown when there is neither an error nor a warning
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    values: dict[str, object] = field(default_factory=dict)


class ManagedNode(LifecycleNode):
    """Subclasses allocate in `configure`, work between `activate` and `deactivate`, free in
    `cleanup`, and say how they are in `health`."""

    def __init__(self, name: str, arguments: Sequence[str], prefixes: tuple[str, ...]) -> None:
        super().__init__(name, automatically_declare_parameters_from_overrides=True)
        self.flags = parameters.parse_flags(arguments)
        self.settings = self.choose_settings()
        parameters.declare(self, self.settings, ("node.autostart", *prefixes))
        self.configured = self.active = False
        self.exit_status = 0  # of the process, once it is stopped
        self._failure: Exception | None = None
        self._said: set[str] = set()
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._reports = self.every(1.0, self._report)

    def choose_settings(self) -> Settings:
        return parameters.read_settings(self, self.flags, "realtime")

    def settings_for_device(self) -> Settings:
        """Unless a profile is given, it is quality on a GPU and realtime on a CPU."""
        settings = parameters.read_settings(self, self.flags, "realtime")
        from objectsplat_ros.device import choose_device  # the MoveIt bridge needs no torch

        if choose_device(settings.device).type == "cpu":
            return settings
        return parameters.read_settings(self, self.flags, "quality")

    def every(self, period_s: float, callback: Callable) -> Timer:
        """A timer that goes on when simulated time stands still."""
        return self.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def start(self) -> None:
        if self.settings.node.autostart:
            for transition in (self.trigger_configure, self.trigger_activate):
                if transition() != TransitionCallbackReturn.SUCCESS:
                    raise SystemExit(1)

    def stop(self) -> None:
        if self.active:
            self.deactivate()
            self.active = False
        if self.configured:
            self.configured = False
            self.cleanup()

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        result = self._attempt(self.configure)
        self.configured = self._failure is None
        return result

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        result = self._attempt(self.activate)
        self.active = self._failure is None
        self._reports.reset()  # a moment to discover the inputs before missing them
        return result

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.active = False
        return self._attempt(self.deactivate)

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._attempt(self.stop)

    def on_shutdown(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._attempt(self.stop)

    def _attempt(self, step: Callable[[], None]) -> TransitionCallbackReturn:
        """rclpy swallows what a transition raises, so the cause is logged here."""
        self._failure = None
        try:
            step()
        except Exception as error:
            self._failure = error
            self.get_logger().error(explain(error, with_traceback=True))
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def _report(self) -> None:
        if self.active:
            health = self.health()
            self._log_news(health)
        else:
            errors = [explain(self._failure)] if self._failure else []
            health = Health("", errors, ["Not active: waiting for a lifecycle manager."])
        health.values["memory_mb"] = psutil.Process().memory_info().rss >> 20
        level = DiagnosticStatus.WARN if health.warnings else DiagnosticStatus.OK
        status = DiagnosticStatus(
            level=DiagnosticStatus.ERROR if health.errors else level,
            name=self.get_fully_qualified_name(),
            message=" ".join(health.errors + health.warnings) or health.summary,
            hardware_id=socket.gethostname(),
            values=[KeyValue(key=key, value=str(value)) for key, value in health.values.items()],
        )
        message = DiagnosticArray(status=[status])
        message.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(message)

    def _log_news(self, health: Health) -> None:
        """Log each trouble as it begins, and not again when only its numbers change."""
        troubles = {re.sub(r"[\d.]+", "", text): text for text in health.errors + health.warnings}
        for kind, text in troubles.items():
            if kind not in self._said:
                self.get_logger().warning(text)
        if self._said and not troubles:
            self.get_logger().info(health.summary)
        self._said = set(troubles)


def explain(error: Exception, with_traceback: bool = False) -> str:
    """What to tell the user. Only a fault of our own needs its traceback."""
    if isinstance(error, UserError | OSError):
        return str(error)
    if with_traceback:
        return "".join(traceback.format_exception(error))
    return f"{type(error).__name__}: {error}".splitlines()[0]
