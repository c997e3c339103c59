package membership

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestParsePeers(t *testing.T) {
	for text, expected := range map[string]string{
		"":                                     "[]",
		" b = Host-B.example:2 ,\n a=[::1]:1,": "[a=[::1]:1 b=host-b.example:2]",
		"10.0.0.1:1":                           "expected NAME=HOST:PORT",
		"a=host":                               "expected NAME=HOST:PORT",
		"a=host:0":                             "expected NAME=HOST:PORT",
		"a=host:70000":                         "expected NAME=HOST:PORT",
		"a=https://host:1":                     "expected NAME=HOST:PORT",
		"a=h:1 b=h:2":                          "expected NAME=HOST:PORT",
		"a b=host:1":                           "invalid member name",
		"=host:1":                              "invalid member name",
		"a=:1":                                 "invalid host",
		"a=0.0.0.0:1":                          "invalid host",
		"a=h:1,a=h:2":                          "same name or address",
		"a=h:1,b=H:1":                          "same name or address",
	} {
		peers, err := ParsePeers(text)
		if err != nil {
			require.ErrorContains(t, err, expected, text)
		} else {
			require.Equal(t, expected, fmt.Sprint(peers), text)
		}
	}
}

func TestListenAddress(t *testing.T) {
	for address, expected := range map[string]string{"10.0.0.1:1": "10.0.0.1:1", "[::1]:1": "[::1]:1", "localhost:1": "localhost:1", "host:1": ":1"} {
		require.Equal(t, expected, Peer{"a", address}.getListenAddress())
	}
}
