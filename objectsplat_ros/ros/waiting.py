"""Lets a callback wait for another thread while the executor goes on."""

import concurrent.futures
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.service import Service
from rclpy.task import Future

from objectsplat_ros.ros.managed_node import explain

T = TypeVar("T")


async def result_of(node: Node, work: "concurrent.futures.Future[T]") -> T:
    executor = node.executor
    done = Future(executor=executor)

    def finish(_: object) -> None:
        done.set_result(None)
        executor.wake()

    work.add_done_callback(finish)
    await done
    return work.result()


def serve(node: Node, kind: type, name: str, handler: Callable[[Any, Any], Awaitable]) -> Service:
    """A service whose handler fills the response. What it raises becomes the response's message."""

    async def callback(request: Any, response: Any) -> Any:
        try:
            await handler(request, response)
        except Exception as error:
            response.message = explain(error)
        else:
            response.success = True
        return response

    return node.create_service(kind, name, callback, callback_group=ReentrantCallbackGroup())
