apiVersion: v2
name: sluice
description: Admits batch work against quota, with Kueue's API
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
