#!/bin/sh
# Builds the image, installs the chart on a new kind cluster, and runs e2e/ there. Run by `make e2e-kind`.
set -eu
cd "$(dirname "$0")/.."

for tool in docker kind; do
    command -v "$tool" >/dev/null || { echo "make e2e-kind needs $tool" >&2; exit 1; }
done
pinned() {
    .venv/bin/python -c 'import sys; from sluice.sandbox.binaries import executable; print(executable(sys.argv[1]))' "$1"
}
helm=$(pinned helm)
kubectl=$(pinned kubectl)

cluster=sluice-e2e-$$
scratch=$(mktemp -d)
export KUBECONFIG="$scratch/kubeconfig"
finish() {
    status=$?
    if [ "$status" -ne 0 ] && [ -s "$KUBECONFIG" ]; then
        "$kubectl" --namespace sluice-system describe pods || true
        "$kubectl" --namespace sluice-system logs deployment/sluice --tail=200 || true
    fi
    kind delete cluster --name "$cluster"
    rm -rf "$scratch"
    exit "$status"
}
trap finish EXIT
trap 'exit 130' INT TERM

docker build --tag sluice-operator:e2e .
kind create cluster --name "$cluster" --image kindest/node:v1.34.0 --wait 3m
kind load docker-image --name "$cluster" sluice-operator:e2e
"$helm" install sluice deploy/helm/sluice --namespace sluice-system --create-namespace --wait \
    --set image.tag=e2e --set image.pullPolicy=Never --set verbose=true --set resources.requests.cpu=100m

# Tests ask for GPUs and only sleep, so the node may claim some that it lacks.
node=$cluster-control-plane
"$kubectl" patch node "$node" --subresource=status --type=merge \
    --patch '{"status": {"capacity": {"nvidia.com/gpu": "100"}}}'

SLUICE_E2E_KUBECONFIG=$KUBECONFIG .venv/bin/pytest e2e
