package loader

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/conf"
)

// Each expected value is that of the Configuration class of Hadoop 0.20.2 or 3.4.1, trimmed.
func TestPropertyValuesMatchHadoop(t *testing.T) {
	const key = "corona.sessions.log.dir"
	t.Setenv("CORONA_TEST_EMPTY", "")
	fallback := `<xi:include href="absent"><xi:fallback>` + formatProperty(key, "fallback") + `</xi:fallback></xi:include>`
	for body, expected := range map[string]string{
		formatProperty(key, `a/<xi:include href="value.txt" parse="text"/>/b`):                                  "a/<&>/b",
		formatProperty(key, `<xi:include href="latin1.txt" parse="text" encoding="ISO-8859-1"/>`):               "é",
		formatProperty(key, `<xi:include href="absent" parse="text"><xi:fallback>f</xi:fallback></xi:include>`): "f",
		`<property><name>` + key + `</name><xi:include href="value.xml"/></property>`:                           "element",
		`<xi:include href="sub/a%20b.xml"><xi:fallback><xi:include href="absent"/></xi:fallback></xi:include>`:  "included",
		`<xi:include href="absent"><xi:fallback>` + fallback + `</xi:fallback></xi:include>`:                    "fallback",
		formatProperty(key, "&outer;<!-- &external; --><![CDATA[&inner;]]>&#65;&amp;"):                          `"x"/y&inner;A&`,
		"&external;": "included",
		formatProperty(key, "first") + formatProperty(key, ""):                                                               "first",
		formatProperty(key, "first") + formatProperty(key, " "):                                                              conf.Default().Sessions.HistoryDir,
		formatProperty(key, "${env.CORONA_TEST_EMPTY:-d}"):                                                                   "d",
		`<property name="` + key + `" value="&inner;" final="true"/>` + formatProperty(key, "second"):                        `"x"`,
		`<property><name>` + key + `</name><value>a</value><value/></property>`:                                              "a",
		`<property><name>` + key + `</name><value>a</value><final> true </final></property>` + formatProperty(key, "second"): "second",
	} {
		directory := fileContents{
			"core-site.xml": `<!DOCTYPE configuration [<!ENTITY inner '"x"'><!ENTITY outer "&inner;/y"><!ENTITY external SYSTEM "sub/a b.xml">]>` +
				`<configuration xmlns:xi="http://www.w3.org/2001/XInclude">` + body + "</configuration>",
			"value.txt": "<&>", "latin1.txt": "\xe9", "value.xml": "<value>element</value>", "sub/a b.xml": formatConfiguration(formatProperty(key, "included")),
		}.writeTempDir(t)
		config, err := Source{HadoopDir: directory}.Load()
		require.NoError(t, err, body)
		require.Equal(t, expected, config.Sessions.HistoryDir, body)
	}
}

func TestAmbiguousXMLIsRejected(t *testing.T) {
	for document, expected := range map[string]string{
		formatConfiguration(formatProperty("cm.hosts", "a<b/>")):                            "must contain only text",
		formatConfiguration("<property>" + formatProperty("cm.hosts", "a") + "</property>"): "inside another <property>",
		formatConfiguration(`<xi:include href="core-site.xml" parse="text"/>`):              "has no effect",
		formatConfiguration(`<xi:include href="core-site.xml" parse="json"/>`):              `use "xml" or "text"`,
		formatConfiguration(`<property name="cm.hosts" value="a" value="b"/>`):              "is repeated",
		formatConfiguration(formatProperty("cm.hosts", "&undeclared;")):                     "&undeclared;",
		`<!DOCTYPE c [<!ENTITY a "&a;&a;">]><configuration>&a;</configuration>`:             "reference itself",
		`<!DOCTYPE c [<!ENTITY a SYSTEM "absent">]><configuration>&a;</configuration>`:      "no such file",
	} {
		_, err := Source{HadoopDir: fileContents{"core-site.xml": document}.writeTempDir(t)}.Load()
		require.ErrorContains(t, err, expected, document)
	}
}

func TestPoolsFileResolvesIncludes(t *testing.T) {
	directory := fileContents{"corona.xml": formatConfiguration(`<xi:include href="a.xml"/>`), "a.xml": formatConfiguration(`<pool name="a"/>`)}.writeTempDir(t)
	require.Contains(t, requireLoad(t, Source{HadoopDir: directory}).Policy.Pools, "default.a")
}

func TestTOMLPreservesUnquotedTextAndAcceptsDays(t *testing.T) {
	config := requireLoad(t, newTOMLSource(t, "nodes.expiry = '1d'\nnodes.agent_expiry = 00:30:00\n[pools.a]\nusers = [0x10]\nwhitelist = 1.10\nweight = 1_0.50"))
	pool := config.Policy.Pools["default.a"]
	require.Equal(t, []any{[]string{"0x10"}, "1.10", 10.5}, []any{pool.Users, pool.Whitelist, pool.Weight})
	require.Equal(t, []time.Duration{24 * time.Hour, 30 * time.Minute}, []time.Duration{config.Nodes.Expiry, config.Nodes.AgentExpiry})
}
