// Convolutions.
#pragma once
