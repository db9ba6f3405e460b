#!/bin/sh
# Installs the chart on a new kind cluster, and runs e2e/ there. Run by `make e2e-kind`.
set -eu
cd "$(dirname "$0")/.."
[ "${1:-}" = --on-cluster ] || exec e2e/node/cluster/with-kind deploy/e2e-kind.sh --on-cluster

helm=$(.venv/bin/python -m sluice.tools.sandbox.binaries helm)
kubectl=$(.venv/bin/python -m sluice.tools.sandbox.binaries kubectl)
export KUBECONFIG="$SLUICE_E2E_KUBECONFIG"

show_operator() {
    "$kubectl" --namespace sluice-system describe pods || true
    "$kubectl" --namespace sluice-system logs deployment/sluice --tail=200 || true
}
trap '[ $? -eq 0 ] || show_operator' EXIT

"$helm" install sluice deploy/helm/sluice --namespace sluice-system --create-namespace --wait \
    --set image.tag=e2e --set image.pullPolicy=Never --set verbose=true --set resources.requests.cpu=100m

# Tests ask for GPUs and only sleep, so the node may claim some that it lacks.
"$kubectl" patch "$("$kubectl" get nodes --output=name)" --subresource=status --type=merge \
    --patch '{"status": {"capacity": {"nvidia.com/gpu": "100"}}}'

.venv/bin/pytest e2e
