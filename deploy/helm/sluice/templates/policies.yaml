{{ .Files.Get "generated/policies.yaml" }}
