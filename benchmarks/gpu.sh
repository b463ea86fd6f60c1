#!/usr/bin/env bash
# Checks the GPU code, then measures every GPU figure of docs/results.md into a folder.
set -euo pipefail
out=${1:-runs/gpu}
mkdir -p "$out"

pytest tests/kernels tests/test_loop.py
for preset in large odd paper scaling; do
    degnet profile kernels --preset "$preset" --plot "$out/$preset.png" --force | tee "$out/$preset.txt"
done
degnet profile kernels --peers degnet \
    --shape={l1,weighted-l1}:10,{1024,10240},1024,128 \
    --shape=mean-weighted-l1:10,{1024\,1024,10240\,10240},128 \
    --shape=hsic:{10\,2048,10\,20480,1\,10000,1\,100000},128 | tee "$out/memory.txt"

degnet pretrain mnist --no-augment --out "$out/mnist.safetensors" --force
for method in degnet tohan degnet-plus; do
    for layers in 0 1; do
        name="$out/$method-layers$layers"
        DEGNET_LAYER_KERNELS=$layers degnet profile stages "$out/mnist.safetensors" usps \
            --method "$method" --together 24 --trace "$name.json" --force | tee "$name.txt"
    done
done
for layers in 0 1; do
    DEGNET_LAYER_KERNELS=$layers degnet profile stages "$out/mnist.safetensors" svhn |
        tee "$out/svhn-layers$layers.txt"
done
time degnet bench digits --methods degnet --together 7 --workers 3 --out "$out/digits"

for suite in digits ablation augmentation generated-data objects; do
    degnet bench "$suite" --seeds 3 --together 7 --workers 3 --out "$out/tables"
done
degnet report "$out/tables"
