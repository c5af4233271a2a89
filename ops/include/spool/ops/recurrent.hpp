// Recurrent layers as single ops.
#pragma once
