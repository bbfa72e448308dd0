"""From a package to a running release: connections, probing, the store on the device and the protocol."""
