package panics

import (
	"errors"
	"io"
	"strings"
	"testing"
)

func TestCatchReportsTheStackWithoutValues(t *testing.T) {
	token := 987654
	for cause, operation := range map[string]func() error{
		"a string":              func() error { panic("987654") },
		"a *errors.errorString": func() error { panic(errors.New("987654")) },
		"index out of range":    func() error { return []error{}[token] },
		"a int":                 func() error { panic(Catch(func() error { panic(token) })) },
	} {
		text := Catch(operation).Error()
		if !strings.Contains(text, cause+" at") || !strings.Contains(text, t.Name()) || strings.Contains(text, "987654") {
			t.Errorf("got %s, expected the cause %q and the stack trace, without 987654", text, cause)
		}
	}
	if err := Catch(func() error { return io.EOF }); !errors.Is(err, io.EOF) {
		t.Errorf("Catch returned %v, expected %v", err, io.EOF)
	}
}
