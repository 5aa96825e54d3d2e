"""Whether the contract holds for an installed CLI on this machine, against the scripted model."""
