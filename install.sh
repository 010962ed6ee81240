#!/usr/bin/env bash
# Install on a robot, from a sourced ROS 2. Run it again after an update.
# Usage: install.sh [ARGUMENTS FOR PIP], such as a torch wheel or --extra-index-url URL
set -euo pipefail

refuse() {
    echo "install.sh: $1" >&2
    exit 1
}

package="$(cd "$(dirname "$0")" && pwd)"
workspace="${package%/src/*}"
# CMakeLists.txt looks here for the nodes' interpreter.
environment="$package/.venv-robot"

[[ -n "${ROS_DISTRO:-}" ]] || refuse "Source ROS 2 first, as in: source /opt/ros/jazzy/setup.bash"
[[ -z "${VIRTUAL_ENV:-}" ]] || refuse "Deactivate $VIRTUAL_ENV first: colcon needs ROS's own Python."
[[ "$package" == */src/* ]] || refuse "Move $package into the src folder of a workspace."
[[ "$package" != *[[:space:]]* ]] || refuse "A script's #! line cannot hold the space in '$package'."
python3 -c 'import rclpy' ||
    refuse "$(command -v python3) cannot import rclpy. Put ROS's own Python first on the PATH."
hash rosdep colcon || refuse "Install ROS's tools first: sudo apt install ros-dev-tools"

rosdep update --rosdistro "$ROS_DISTRO" --include-eol-distros
rosdep install --from-paths "$package" --ignore-src --default-yes

# The system's Python packages are too old for ours, and ours too new for colcon, so neither side
# sees the other's. ROS itself comes by PYTHONPATH, and its binaries need NumPy 1.
python3 -m venv "$environment"
pip=("$environment/bin/python" -I -m pip)
"${pip[@]}" install --upgrade pip
"${pip[@]}" install 'numpy<2' --editable "$package[video]" "$@"
# The mapper's kernels reach a GPU through numba-cuda, with the toolkit that gsplat needs anyway.
cuda=$("$environment/bin/python" -I -c \
    'import torch; print(torch.version.cuda if torch.cuda.is_available() else "")')
if [[ $cuda ]]; then "${pip[@]}" install 'numpy<2' numba-cuda "cuda-bindings==${cuda%%.*}.*"; fi

cd "$workspace"
build=(colcon build --packages-up-to objectsplat_ros)
# colcon refuses to change a workspace's layout.
if grep -qs merged install/.colcon_install_layout; then build+=(--merge-install); fi
"${build[@]}"
set +u # ROS's scripts read variables that are not set
source install/setup.bash

objectsplat fetch
# This compiles the kernels, and on a GPU gsplat, so the first launch does not have to.
objectsplat doctor
echo "Installed. In each new shell: source $workspace/install/setup.bash"
