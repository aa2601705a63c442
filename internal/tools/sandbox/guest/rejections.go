package guest

import (
	"errors"
	"reflect"
	"slices"
	"unsafe"

	"modernc.org/libc"
	lib "modernc.org/libquickjs"
	"modernc.org/quickjs"
)

type rejection struct {
	promise lib.TJSValue
	reason  string
}

// unhandledRejections are the rejected promises that have no handler yet.
var unhandledRejections []rejection

// trackRejections sets the interpreter's promise rejection tracker, which its Go wrapper does not expose.
func trackRejections(vm *quickjs.VM) {
	tls, hook := libc.NewTLS(), onRejection
	defer tls.Close()
	context := uintptr(reflect.ValueOf(vm).Elem().FieldByName("cContext").Uint())
	hookPointer := *(*uintptr)(unsafe.Pointer(&hook)) //nolint:gosec // the translated C code takes a function as a uintptr
	lib.XJS_SetHostPromiseRejectionTracker(tls, lib.XJS_GetRuntime(tls, context), hookPointer, 0)
}

func onRejection(tls *libc.TLS, context uintptr, promise, reason lib.TJSValue, handled int32, _ uintptr) {
	if handled == 0 {
		text := lib.XJS_ToCStringLen2(tls, context, 0, reason, 0)
		unhandledRejections = append(unhandledRejections, rejection{promise, libc.GoString(text)})
		lib.XJS_FreeCString(tls, context, text)
		return
	}
	for i, r := range slices.Backward(unhandledRejections) { // an earlier promise may have had this address
		if r.promise == promise {
			unhandledRejections = slices.Delete(unhandledRejections, i, i+1)
			return
		}
	}
}

func getUnhandledRejection() error {
	if len(unhandledRejections) == 0 {
		return nil
	}
	return errors.New("Uncaught (in promise) " + unhandledRejections[0].reason) // the wording of browser consoles
}
