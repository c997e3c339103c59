package auth

// Protocol constants of the HTTP port, in addition to "Authorization: Bearer TOKEN".
const (
	// CallIDHeader contains a random idempotency key that is constant across retries of a call.
	CallIDHeader = "Corona-Call-Id"
	// ErrorHeader contains the error message of a rejected request.
	ErrorHeader = "Corona-Error"
	// PingPath is served by leaders and followers.
	PingPath = "/ping"
	// ThriftContentType identifies a body of one Thrift message in the binary protocol.
	ThriftContentType = "application/x-thrift"
)
