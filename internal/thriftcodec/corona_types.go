package thriftcodec

import (
	"fmt"
	"slices"

	"corona/model"
)

// ResourceTypes maps the values of the IDL's enum ResourceType to type names.
var ResourceTypes = [...]string{model.TypeMap, model.TypeReduce, model.TypeJobTracker}

// GetTypeName returns the name of a ResourceType.
func GetTypeName(number int32) (string, error) {
	if number < 0 || int(number) >= len(ResourceTypes) {
		return "", fmt.Errorf("%d is not a ResourceType", number)
	}
	return ResourceTypes[number], nil
}

// GetTypeNumber returns the ResourceType with this name, or -1.
func GetTypeNumber(name string) int32 { return int32(slices.Index(ResourceTypes[:], name)) }

// NormalizeTypeName2011 converts a type name of the 2011 dialect to the canonical name.
func NormalizeTypeName2011(name string) string {
	switch name {
	case "M":
		return model.TypeMap
	case "R":
		return model.TypeReduce
	}
	return name
}

// WriteTypeField writes the resource type name as field id: a string if dialect2011 is true, and otherwise a
// ResourceType.
func (e *Encoder) WriteTypeField(id Field, name string, dialect2011 bool) {
	switch {
	case !dialect2011:
		e.WriteFieldHeader(I32 + id).WriteInt32(GetTypeNumber(name))
	case name == model.TypeMap || name == model.TypeReduce:
		e.WriteFieldHeader(String + id).WriteText(name[:1])
	default:
		e.WriteFieldHeader(String + id).WriteText(name)
	}
}

func (e *Encoder) WriteAddress(host string, port int32) {
	e.WriteFieldHeader(String + 1).WriteText(host)
	e.WriteFieldHeader(I32 + 2).WriteInt32(port)
	e.WriteStop()
}

func (d *Decoder) ReadAddress() (host string, port int32) {
	var hasHost, hasPort bool
	for field := d.ReadFieldHeader(); field != Stop; field = d.ReadFieldHeader() {
		switch field {
		case String + 1:
			host, hasHost = d.ReadText(), true
		case I32 + 2:
			port, hasPort = d.ReadInt32(), true
		default:
			d.SkipField(field)
		}
	}
	d.RequireField(hasHost, "InetAddress.host")
	d.RequireField(hasPort, "InetAddress.port")
	return host, port
}
