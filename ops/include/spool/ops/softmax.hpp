// Softmax and its kin.
#pragma once
