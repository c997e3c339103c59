// Package model declares the values that the manager, agents and clients share: resources, specs, statuses and
// errors. It imports only the standard library.
package model
