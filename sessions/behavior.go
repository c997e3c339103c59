package sessions

// Dialect is the protocol revision of a session. The core reads only its Behavior.
type Dialect uint8

// The Dialect values, which are persisted.
const (
	DialectCorona2013 Dialect = iota // October 2012 and later
	DialectCorona2011
	DialectContainerAPI
	DialectJob
)

// EventDelivery is how a session receives its events.
type EventDelivery uint8

const (
	DeliveryCallback EventDelivery = iota // the notifier calls the client
	DeliveryPoll                          // the client's allocate calls return them
	DeliveryInternal                      // the job reconciler consumes them
)

// SessionBehavior contains all protocol-dependent behavior of the core.
type SessionBehavior struct {
	Delivery EventDelivery
	// RequeuesRevoked makes a revoked request pending again. Otherwise it stays revoked until it is released.
	RequeuesRevoked bool
	// ReportsDeadNodes sends one event for a lost node, instead of a revocation for each grant on it.
	ReportsDeadNodes bool
	// ExpiresWithoutHeartbeat applies the sessions.expiry setting.
	ExpiresWithoutHeartbeat bool
	// Authenticated is true if the session's user is verified by a token.
	Authenticated bool
	// FoldsPoolCase converts pool and user names to lower case when the pool is resolved.
	FoldsPoolCase bool
}

var behaviors = [...]SessionBehavior{
	DialectCorona2013:   {Delivery: DeliveryCallback, ExpiresWithoutHeartbeat: true, ReportsDeadNodes: true},
	DialectCorona2011:   {Delivery: DeliveryCallback, ExpiresWithoutHeartbeat: true, RequeuesRevoked: true, FoldsPoolCase: true},
	DialectContainerAPI: {Delivery: DeliveryPoll, ExpiresWithoutHeartbeat: true, Authenticated: true},
	DialectJob:          {Delivery: DeliveryInternal, Authenticated: true},
}

// IsValid reports whether d has a Behavior.
func (d Dialect) IsValid() bool { return int(d) < len(behaviors) }

// Behavior returns d's row of the table, which must not be modified.
func (d Dialect) Behavior() *SessionBehavior { return &behaviors[d] }
