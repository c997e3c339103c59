package idlconv

import (
	"reflect"
	"testing"
	"time"

	"corona/model"
)

// newPopulatedValue returns a T with a distinct non-zero value in every field, to detect dropped or swapped fields.
func newPopulatedValue[T any]() (value T) {
	populateValue(reflect.ValueOf(&value).Elem(), new(0))
	return value
}

func populateValue(value reflect.Value, count *int) {
	*count++
	switch fixed := value.Addr().Interface().(type) {
	case *model.IndexRange:
		*fixed, _ = model.ParseIndexRange("1-9:2,20")
		return
	case *time.Duration:
		*fixed = time.Duration(*count) * time.Second
		return
	case *model.ExitReason:
		*fixed = model.ExitTimedOut
		return
	}
	switch value.Kind() {
	case reflect.Struct:
		for _, field := range value.Fields() {
			populateValue(field, count)
		}
	case reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		populateValue(value.Elem(), count)
	case reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		populateValue(value.Index(0), count)
	case reflect.Map:
		value.Set(reflect.ValueOf(map[string]string{"k": "v"}))
	case reflect.String:
		value.SetString(string(rune('A' + *count)))
	case reflect.Bool:
		value.SetBool(true)
	default:
		value.Set(reflect.ValueOf(*count).Convert(value.Type()))
	}
}

func assertRoundTrip[T, W any](t *testing.T, to func(T) W, from func(W) T) {
	t.Helper()
	if expected := newPopulatedValue[T](); !reflect.DeepEqual(from(to(expected)), expected) {
		t.Errorf("expected %+v\n actual %+v", expected, from(to(expected)))
	}
}

func TestRoundTripPreservesEveryField(t *testing.T) {
	assertRoundTrip(t, ToJobStatus, FromJobStatus)
	assertRoundTrip(t, ToJobQuery, FromJobQuery)
	assertRoundTrip(t, ToJobPage, FromJobPage)
	assertRoundTrip(t, ToTaskQuery, FromTaskQuery)
	assertRoundTrip(t, ToTaskPage, FromTaskPage)
	assertRoundTrip(t, ToJobOutputQuery, FromJobOutputQuery)
	assertRoundTrip(t, ToJobOutputPage, FromJobOutputPage)

	expected := newPopulatedValue[model.JobSpec]()
	actual, err := FromJobSpec(ToJobSpec(&expected))
	expected.Groups[0].Container.User, expected.Groups[0].Container.Admin = "", false // set only from the token
	if err != nil || !reflect.DeepEqual(*actual, expected) {
		t.Errorf("expected %+v\n actual %+v, %v", expected, actual, err)
	}
}
