"""The estimates in the terms that a user would correct them in."""

import numpy as np

from objectsplat_ros.calibration.estimator import COUNT, Fit
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.settings.input import InputSettings

Summary = dict[str, dict[str, float]]  # by name: its `value`, and `sigma` if it has one


def summarise(fit: Fit, camera: Pinhole, settings: InputSettings) -> Summary:
    offset, pitch, yaw, roll, zoom, k1, centre_x, centre_y, readout = np.eye(COUNT)
    # Each is its given value, and a sum of the constants.
    figures = {
        "time_offset_s": (settings.time_offset_s, offset),
        "mount_pitch_deg": (0, np.degrees(pitch - centre_y)),
        "mount_yaw_deg": (0, np.degrees(yaw + centre_x)),
        "mount_roll_deg": (0, np.degrees(roll)),
        "focal_scale": (1, zoom),
        "cx_shift_px": (0, centre_x * camera.fx),
        "cy_shift_px": (0, centre_y * camera.fy),
        "k1": (0, k1),
        "readout_s": (0, readout),
    }
    constants, covariance = fit.constants(), np.linalg.inv(fit.information)
    summary = {
        name: {
            "value": round(float(given + weights @ constants), 4),
            "sigma": round(float(np.sqrt(weights @ covariance @ weights)), 4),
        }
        for name, (given, weights) in figures.items()
    }
    summary["pose_jitter_deg"] = {"value": round(float(np.degrees(fit.noise[0])), 4)}
    summary["pose_jitter_m"] = {"value": round(float(fit.noise[1]), 4)}
    return summary


def as_text(summary: Summary) -> dict[str, str]:
    return {name: " +- ".join(map(str, figure.values())) for name, figure in summary.items()}
