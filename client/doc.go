// Package client is the Go library for both of a manager's ports.
//
// On the Corona port, a [Session] requests slots and receives grants, and a [Tracker] registers nodes as a task tracker
// does. They need no token, and work with any Corona cluster manager.
//
// On the HTTP port, a [Conn] makes the calls that require a token.
package client
