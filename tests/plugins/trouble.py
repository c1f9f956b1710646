"""A real plugin creator that makes the trouble which the node's `trouble` attribute asks for, and no plugin."""

import ctypes
import os
import signal
import sys
import time

import numpy as np

trt = sys.modules.get("tensorrt_rtx") or sys.modules["tensorrt"]
SEGFAULT, ABORT, HANG, KILLED, NOISE, HANG_WITH_THE_LOCK = range(1, 7)


def make_trouble(kind):
    if kind:
        os.write(1, b"the plugin's last words\n")
    if kind == SEGFAULT:
        ctypes.string_at(0)
    elif kind == ABORT:
        os.abort()
    elif kind == HANG:
        time.sleep(600)
    elif kind == KILLED:
        os.kill(os.getpid(), signal.SIGKILL)
    elif kind == NOISE:
        os.write(1, bytes(range(256)) * 1000)
    elif kind == HANG_WITH_THE_LOCK:
        ctypes.PyDLL(None).sleep(600)


class Creator(trt.IPluginCreatorV3One):
    def __init__(self):
        trt.IPluginCreatorV3One.__init__(self)
        self.name, self.plugin_version, self.plugin_namespace = "Trouble", "1", ""
        field = trt.PluginField("trouble", np.array([], np.int32), trt.PluginFieldType.INT32)
        self.field_names = trt.PluginFieldCollection([field])

    def create_plugin(self, name, fields, phase):
        for field in fields:
            if field.name == "trouble" and field.size:
                make_trouble(int(field.data[0]))


creator = Creator()
trt.get_plugin_registry().register_creator(creator, "")
