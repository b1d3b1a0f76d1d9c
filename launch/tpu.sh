#!/usr/bin/env bash
# Trains on every worker of a Cloud TPU VM or pod, and fails if any of them does.
#
#   export TPU=name ZONE=zone
#   launch/tpu.sh [--dry-run] --install SOURCE    # once; a checkout or a wheel on the workers, or a git+https:// address
#   launch/tpu.sh [--dry-run] --config=charades_cd:tcn+dcm --workdir=/mnt/shared/RUN ...
#   launch/tpu.sh [--dry-run] --wait              # after Ctrl-C or a lost connection, neither of which stops the run
#
# Paths are the workers' own. Each logs to ~/vmrjax.log. After a pre-emption, run this again.
# On a new kind of TPU, first run `vmrjax check` on a single VM, which holds its chips to its CPU.

# What is in single quotes is for the workers to expand.
# shellcheck disable=SC2016
set -euo pipefail

ssh=(
  gcloud compute tpus tpu-vm ssh "${TPU:?set TPU to its name}" --zone="${ZONE:?set ZONE}" --worker=all
  --ssh-flag=-oServerAliveInterval=60
)
is_dry=false
if [[ ${1:-} == --dry-run ]]; then
  is_dry=true
  shift
fi

on_workers() {
  if $is_dry; then
    printf '%q ' "${ssh[@]}" --command="$*"
    echo
  else
    "${ssh[@]}" --command="$*"
  fi
}

# The usual image has Python 3.10, so uv brings a later one. It puts the command in ~/.local/bin.
# The extra `video` lets a run read video files, and sentences by an encoder.
install() {
  on_workers 'python3 -m pip install --quiet --upgrade --target=.cache/vmrjax-uv uv &&' \
    ".cache/vmrjax-uv/bin/uv tool install --force --reinstall --python=3.11 $(printf %q "vmrjax[tpu,video] @ $1")"
}

# The run outlives the connection. It holds the lock until it has written its status.
start() {
  local program train
  program=$(printf %q "${VMRJAX:-.local/bin/vmrjax}")
  train=$(printf '%q ' train --coordinator=auto "$@")
  on_workers "command -v $program >/dev/null ||" \
    '{ echo "vmrjax is not on this worker. Run launch/tpu.sh --install SOURCE first." >&2; exit 2; };' \
    'exec 9>>vmrjax.lock; flock --nonblock 9 ||' \
    '{ echo "A run is going on here already. launch/tpu.sh --wait waits for it." >&2; exit 2; };' \
    'rm -f vmrjax.status;' \
    "JAX_PLATFORMS=tpu,cpu nohup bash -c $(printf %q '"$@"; echo $? >vmrjax.status') bash $program $train" \
    '>>vmrjax.log 2>&1 </dev/null &'
}

# It is a call of its own, since gcloud repeats a command whose connection drops.
wait_for_workers() {
  on_workers 'flock vmrjax.lock tail -n 20 vmrjax.log;' \
    'test -s vmrjax.status || { echo "No run has ended here. It was cut off, or never started." >&2; exit 1; };' \
    'exit "$(cat vmrjax.status)"'
}

case ${1:-} in
  --install) install "${2:?name what to install, as the workers find it}" ;;
  --wait) wait_for_workers ;;
  *)
    start "$@"
    wait_for_workers
    ;;
esac
