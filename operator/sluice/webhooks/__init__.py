"""What the API server asks Sluice before it stores an object. Every replica answers."""
