"""The settings of a node: from files, ROS parameters and flags, and declared as parameters."""

import argparse
import shlex
from collections.abc import Sequence
from dataclasses import replace

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node
from rclpy.parameter import Parameter

from objectsplat_ros.errors import UserError
from objectsplat_ros.settings.load import Declaration, describe, find, flatten, load_settings
from objectsplat_ros.settings.tree import Settings

_ROS_OWN = ("use_sim_time", "start_type_description_service", "qos_overrides.")
_CHANGEABLE = "planning."


def parse_flags(arguments: Sequence[str]) -> argparse.Namespace:
    """Launch files pass every argument they have, so an empty value means "not given"."""
    parser = argparse.ArgumentParser(description="A node of objectsplat_ros.")
    parser.add_argument("--config", default="", metavar="YAML[,YAML]", help="settings files")
    parser.add_argument("--settings", default="", metavar="'KEY=VALUE ...'", help="many settings")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="just one")
    parser.add_argument("--topics-from", default="", metavar="BAG", help="find the topics in a bag")
    return parser.parse_args(arguments)


def read_settings(node: Node, flags: argparse.Namespace, profile: str) -> Settings:
    """Later sources win: the profile, --config, ROS parameters, then the other flags."""
    given = {name: parameter.value for name, parameter in _given_parameters(node).items()}
    try:
        assignments = [*flags.set, *shlex.split(flags.settings)]
    except ValueError as error:
        raise UserError(f"The settings {flags.settings!r} cannot be split: {error}.") from None
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"The setting {assignment!r} has no value. Write it as KEY=VALUE.")
        if value:
            given[name.removesuffix(":")] = value
    return load_settings(profile, [path for path in flags.config.split(",") if path], given)


def declare(node: Node, settings: Settings, prefixes: tuple[str, ...]) -> None:
    """Show the settings that start with a prefix as parameters, in their own types."""
    for name in _given_parameters(node):
        node.undeclare_parameter(name)
    values = flatten(settings)
    for each in describe():
        if each.name.startswith(prefixes):
            descriptor = _descriptor(each)
            node.declare_parameter(each.name, values[each.name], descriptor, ignore_override=True)


def typed(parameter: Parameter) -> Parameter:
    """A changeable parameter in its setting's type, so that 2 serves for 2.0."""
    if not parameter.name.startswith(_CHANGEABLE):
        return parameter
    return Parameter(parameter.name, value=find(parameter.name).parse(parameter.value))


def changed(settings: Settings, parameters: Sequence[Parameter]) -> Settings:
    """The settings with these parameters set. Raises UserError unless they fit together."""
    values = flatten(settings) | {each.name: each.value for each in parameters}
    changeable = {name: value for name, value in values.items() if name.startswith(_CHANGEABLE)}
    return replace(settings, planning=load_settings(overrides=changeable).planning)


def _given_parameters(node: Node) -> dict:
    parameters = node.get_parameters_by_prefix("")
    return {name: value for name, value in parameters.items() if not name.startswith(_ROS_OWN)}


def _descriptor(declaration: Declaration) -> ParameterDescriptor:
    descriptor = ParameterDescriptor(
        description=declaration.description,
        additional_constraints=declaration.valid_values,
        read_only=not declaration.name.startswith(_CHANGEABLE),
    )
    if declaration.limits:
        low, high = declaration.limits
        if isinstance(declaration.default, float):
            span = FloatingPointRange(from_value=float(low), to_value=float(high))
            descriptor.floating_point_range = [span]
        else:
            descriptor.integer_range = [IntegerRange(from_value=int(low), to_value=int(high))]
    return descriptor
