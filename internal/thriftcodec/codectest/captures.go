package codectest

import (
	"bytes"
	"embed"
	"encoding/hex"
	"encoding/json"
	"fmt"
)

//go:embed captures
var captures embed.FS

// Exchange is a recorded call and reply between the original Java manager and an unmodified client.
type Exchange struct {
	Conn    int
	Service string
	Framed  bool
	Raw     []byte // the call, without its frame
	Call    Message
	Reply   *Message // nil if the connection was closed instead
}

// LoadCaptures returns the recorded traffic of 2011 or 2013, in the order of the calls.
func LoadCaptures(year int) []Exchange {
	var exchanges []Exchange
	lastCallIndex := map[int]int{} // connection ID to index in exchanges
	for line := range bytes.Lines(valueOrPanic(captures.ReadFile(fmt.Sprintf("captures/%d.jsonl", year)))) {
		var record struct {
			Conn               int
			Service, Type, Hex string
		}
		panicOnError(json.Unmarshal(line, &record))
		raw := valueOrPanic(hex.DecodeString(record.Hex))
		message := valueOrPanic(ParseMessage(raw))
		if record.Type != "call" {
			exchanges[lastCallIndex[record.Conn]].Reply = &message
			continue
		}
		framed := raw[0] != 0x80
		if framed {
			raw = raw[4:]
		}
		lastCallIndex[record.Conn] = len(exchanges)
		exchanges = append(exchanges, Exchange{Conn: record.Conn, Service: record.Service, Framed: framed, Raw: raw, Call: message})
	}
	return exchanges
}
