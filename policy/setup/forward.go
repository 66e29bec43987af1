package setup

// ForwarderPort is where a gateway's guest takes connections for the servers that
// listen only on its loopback. The gateway sends the server's port in two bytes,
// big-endian, and the forwarder replies with one byte once it has connected.
const ForwarderPort = 61021
