#!/usr/bin/env bash
# Starts training on every worker of a Cloud TPU VM or pod, on which `pip install '.[tpu]'` has been run.
#
#   TPU=name ZONE=zone launch/tpu.sh [--dry-run] --config=charades_cd:tcn+dcm --workdir=/mnt/shared/RUN ...
#
# Paths are the workers' own. Each logs to ~/vmrjax.log. After a pre-emption, run this again.
set -euo pipefail

start=(exec)
if [[ ${1:-} == --dry-run ]]; then
  start=(printf '%q ')
  shift
fi
train=$(printf '%q ' env JAX_PLATFORMS=tpu,cpu "${VMRJAX:-.local/bin/vmrjax}" train --coordinator=auto "$@")
"${start[@]}" gcloud compute tpus tpu-vm ssh "${TPU:?set TPU to its name}" --zone="${ZONE:?set ZONE}" --worker=all \
  --command="nohup $train >>vmrjax.log 2>&1 </dev/null &"
echo
